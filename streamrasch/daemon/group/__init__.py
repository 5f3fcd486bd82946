"""Several daemons that share the partitions of one topic, and learn one model. See docs/operations.md."""
