"""Takes the README's screenshots of the quickstart: python -m docs.images.screenshots"""

import contextlib
import io
import runpy
import tempfile
from pathlib import Path

from PIL import Image

from gpmonitor.sinks.config import format_sqlite_uri
from gpmonitor.sinks.mlflow.links import format_charts_path
from gpmonitor.sinks.mlflow.runs import create_client
from tests.helpers.browser import launch_chromium, open_page, open_report
from tests.helpers.servers import run_mlflow_server

IMAGE_DIRECTORY = Path(__file__).absolute().parent
QUICKSTART_PATH = IMAGE_DIRECTORY.parents[1] / "examples" / "quickstart.py"


def save_image(png: bytes, name: str) -> None:
    Image.open(io.BytesIO(png)).save(IMAGE_DIRECTORY / name, optimize=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as name, contextlib.chdir(directory := Path(name)):
        run_id = runpy.run_path(str(QUICKSTART_PATH))["monitor"].run_id
        store = format_sqlite_uri(directory / "mlflow.db")
        experiment_id = create_client(store).get_run(run_id).info.experiment_id
        with run_mlflow_server(directory, store) as uri, launch_chromium() as browser:
            with open_page(browser, 1140, 1125) as page:
                open_report(page, directory / "quickstart.html")
                save_image(page.screenshot(), "report.png")
            with open_page(browser, 1400, 990) as page:
                page.goto(f"{uri}/#/{format_charts_path(experiment_id, run_id)}")
                page.locator('[data-component-id="mlflow.assistant.chat_panel.close"]').click()
                traces = page.locator(".js-plotly-plot .scatterlayer .trace")
                traces.nth(5).wait_for(state="attached")
                page.wait_for_timeout(5000)  # The charts resize after the side panel closes.
                save_image(page.screenshot(), "mlflow.png")


if __name__ == "__main__":
    main()
