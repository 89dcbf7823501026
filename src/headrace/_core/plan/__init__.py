"""What a pipeline is: a tree of records, with the checks made while it is built."""
