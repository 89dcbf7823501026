"""Generated code for the case in which nothing happens but calls.

It knows none of the rules. At an error, an iterator, a coroutine or a staged output it stops, and
the handlers take over from that point.
"""
