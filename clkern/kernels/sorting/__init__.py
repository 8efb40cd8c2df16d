"""Sorting, selecting and sampling. `put_along_axis` sorts its indices with these too."""
