"""The operations that every interface shares."""
