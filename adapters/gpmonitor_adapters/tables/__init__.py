"""Tables of results: a DataFrame, a CSV file or an Excel workbook. They need no optimizer."""

from gpmonitor_adapters.tables.audit_source import open_table

__all__ = ["open_table"]
