//! Reads YAML settings and reports every problem with its place.
