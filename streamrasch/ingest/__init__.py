"""`streamrasch ingest`: a bridge, with no state, from another tool's topic to the ratings topics.

`loop` reads the records, sends what they become, and commits its offsets. For each record:

1. `kafka_connect` decodes the value, or `avro` does where its schema is in a registry.
2. `debezium` recognises change events, and finds the votes that each gives and takes back.
3. `translator` finds the events in other records, through `streamrasch.records`, and encodes them all.
"""
