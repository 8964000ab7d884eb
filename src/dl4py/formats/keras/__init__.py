"""The files of Keras 1, 2 and 3, read without Keras. `files` has the entry points."""
