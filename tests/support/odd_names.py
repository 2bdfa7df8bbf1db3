"""Folder names that some shell would read as more than text."""

ODD_NAMES = [
    "a b",
    "it's",
    'a"b',
    "$HOME",
    "$(exit 9)",
    "`exit 9`",
    "100%PATH%",
    "a!b!^",
    "[x]*?",
    "{a,b}",
    "张三’s",
    "a\\",
    "a&b|c(d)<e>",
    "~#=",
]
