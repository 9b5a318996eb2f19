"""Config files as people really save them. `reader.read_layers` is the way in."""
