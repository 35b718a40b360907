//! A link with a long round trip.
