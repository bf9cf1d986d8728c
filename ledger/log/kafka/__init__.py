"""The log as a Kafka topic. `address` is imported without kafka-python too."""
