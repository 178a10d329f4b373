"""Is the wall made of structure or of values?"""
