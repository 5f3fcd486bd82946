"""One question's daemon: ratings from a topic into engines, and their results onto topics.

A `Loop` (loop.py) reads for an `Assignment`, which says what this process covers: the whole topic (assignment.py),
a range of it (ranges.py), or its part in a group (group/). An assignment has one or more `Shard`s (shard.py), and
each of those owns an engine and these parts:

    offsets.py      how far it has read
    intake.py       records into events
    horizon.py      when old items freeze
    scheduler.py    when it publishes, and when each of tasks.py gets a slice
    publisher.py    results into records; outputs.py keeps them off another state's
    checkpoint.py   saving, in a fixed order, and restoring

Other threads see the daemon only through status.py.
"""
