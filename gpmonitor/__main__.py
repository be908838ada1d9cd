from gpmonitor.cli import app

app(prog_name="gpmonitor")
