"""Where is the wall, and what is it made of?"""
