"""A user's methods, metrics and models, as text that is hashed for the records and sent to the workers."""
