"""Tables: schemas, the immutable Dataset, and the readers and writers behind it."""
