//! A connection that is reset while both processes live.
