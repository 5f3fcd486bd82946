"""Checks that a reading makes sense. Each looks only at what the reader chose, and never overrules a flag.

Where a reading would give wrong labels, `columns` (the headings) and `rows` (the ratings) stop it, with the cause
and the flags that read the file. What is merely doubtful gets one of the `warnings`.
"""
