"""The charts of the report. Each is built as data, and `svg` renders it."""
