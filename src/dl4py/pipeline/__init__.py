"""The way from raw input to an answer, which every model owns. Internal."""
