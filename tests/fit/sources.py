"""One table as each kind of data source."""

import dask.dataframe as dd
import fastrisk as fr
import polars as pl
import pyarrow as pa

SOURCES = ["pandas", "polars", "arrow", "parquet", "dask"]


def arguments(source, table, folder, y=None, **roles):
    """The keywords of a call. `y` and `roles` name columns of a pandas table, and the others are X."""
    roles = roles if y is None else {"y": y, **roles}
    inputs = [name for name in table if name not in roles.values()]
    if source == "parquet":
        path = folder / f"{len(list(folder.iterdir()))}.parquet"
        table.to_parquet(path, index=False)
        return {"X": fr.scan_parquet(path, roles.pop("y", None), **roles)}
    if source == "arrow":
        table = pa.Table.from_pandas(table, preserve_index=False)
        return {"X": table.select(inputs)} | {role: table[name] for role, name in roles.items()}
    convert = {"pandas": lambda same: same, "polars": pl.from_pandas, "dask": lambda rows: dd.from_pandas(rows, 2)}
    table = convert[source](table)
    return {"X": table[inputs]} | {role: table[name] for role, name in roles.items()}
