"""The gin files that ship with the package; gin needs the folder to be importable."""
