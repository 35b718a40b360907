//! Deep queues and bursts give the same results as one at a time.
