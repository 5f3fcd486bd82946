"""The interfaces of `streamrasch.kafka.ports`, on a real cluster. The function `connect` gives one.

Records go through the client library that the user chose: see `kafka_python` and `confluent`. All other
requests are rare, and always go through kafka-python: topics and offsets in `cluster`, and membership and
committed offsets in `consumer_groups`. Only `patches` may use kafka-python's private names.
"""
