"""darknet's formats. `reader` reads a model; other packages use `cfg` and `dialect` alone."""
