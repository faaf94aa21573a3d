"""The order in which people expect names."""

import polars as pl


def sort_key(column: pl.Series) -> pl.Series:
    """Numbers within text go by their value: gpu2 before gpu10, and 5-8 before 17-32."""
    if column.dtype != pl.String:
        return column
    padded = column.str.to_lowercase().str.replace_all(r"\d+", "0" * 12 + "$0")
    return padded.str.replace_all(r"0*(\d{12})", "$1")
