"""The values in which the stages meet: records, geometry, payloads and batches."""
