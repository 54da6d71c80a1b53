"""The docks. This is the only package that imports Qt."""
