"""`streamrasch ingest`: a bridge, with no state, from another tool's topic to the ratings topics.

`loop` reads the records, sends what they become, and commits its offsets. For each record:

1. `unpacking` decodes the value, with `avro` for records whose schema is in a registry, and `logical_types` for
   decimals and dates.
2. `debezium` recognises change events, and finds the votes that each gives and takes back.
3. `translating` finds the events in other records, through `streamrasch.records`, and encodes them all.

`route` holds the settings.
"""
