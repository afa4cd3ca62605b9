//! Sources and destinations described by a URL or a config file.
