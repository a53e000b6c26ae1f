"""The machine around a model: devices, hosts, paths, the console and caches."""
