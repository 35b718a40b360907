//! Credit and the sharing of a link, over a long life.
