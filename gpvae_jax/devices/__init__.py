"""All that depends on the platform: sharding, hosts, compilation, precision and memory."""
