"""Can a model prune a search over unfinished programs?"""
