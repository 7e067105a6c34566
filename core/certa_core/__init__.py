"""The search engine. It knows nothing of gRPC, protobuf or Prometheus."""
