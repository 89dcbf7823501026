"""Loading only what is new: `read_new`, its position, and the files of its batches."""
