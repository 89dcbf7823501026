"""How the body of an API's answer commonly says whether more pages follow."""

from headrace.io.records.schema import spelling

_CURSORS = {
    *("next", "nextcursor", "nextlink", "nextpage", "nextpagetoken", "nextpageurl", "nexttoken"),
    *("nexturl", "@odata.nextlink", "nextoffset", "nextmarker", "nextrecordsurl", "nexturi"),
    *("nextpagecursor", "nextpagelink", "nextpageuri", "continuationtoken", "lastevaluatedkey"),
}
_HAS_MORE = {"hasmore", "hasnext", "hasnextpage", "hasmorepages", "moreresults"}
# With the value that means more. These names have other uses too, so only a boolean counts.
_FLAGS = {"more": True, "istruncated": True, "islast": False, "islastpage": False}
_COUNTS_OF_PAGES = {"totalpages", "pagecount", "numpages", "nbpages", "lastpage"}
_COUNTS_OF_ROWS = {
    *("total", "totalcount", "totalitems", "totalresults", "totalrecords", "totalelements"),
    *("totalrows", "totalsize", "totalentries", "@odata.count"),
}


def sign_of_more(
    body: object, count: int | None = None, depth: int = 2, is_last: bool = False
) -> str | None:
    """The key, near the top of a body, which says that this is not all.

    `count` is the number of its rows, if no page came before it.
    """
    is_last = is_last or says_it_is_last(body)
    for key, value in body.items() if isinstance(body, dict) and depth >= 0 else ():
        name = spelling(key)
        # A last page may still have a cursor, for asking later what is new.
        if _says_more(name, value, count) or (not is_last and _leads_on(name, value)):
            return str(key)
        if inner := sign_of_more(value, count, depth - 1, is_last):
            return f"{key}.{inner}"
    return None


def says_it_is_last(body: object) -> bool:
    """Whether one of its own keys is a flag such as `"has_more": false`."""
    return isinstance(body, dict) and any(
        value is not _FLAGS.get(name, True)
        for key, value in body.items()
        if type(value) is bool and ((name := spelling(key)) in _FLAGS or name in _HAS_MORE)
    )


def _says_more(name: str, value: object, count: int | None) -> bool:
    if name in _FLAGS:
        return value is _FLAGS[name]
    if count is not None and type(value) is int and name in _COUNTS_OF_PAGES | _COUNTS_OF_ROWS:
        return value > (1 if name in _COUNTS_OF_PAGES else count)
    return bool(value) and name in _HAS_MORE


def _leads_on(name: str, value: object) -> bool:
    if name in ("link", "links") and isinstance(value, list):
        links = (link for link in value if isinstance(link, dict))
        return any("next" in (link.get("rel"), link.get("relation")) for link in links)
    return bool(value) and name in _CURSORS
