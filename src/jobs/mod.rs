//! Workers, retries, dead letters, delays and request/reply.
