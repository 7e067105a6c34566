"""The wire contract: messages and stubs in `v1`, and their conversions in `codec`."""
