"""Views: `recipes` says what each shows, `draw` gives its pixels, and `images` reads the files.

A video's pixels come from `video`, and `video_files` reads those.

A new kind of view is a function in `recipes` and a row of `draw.KINDS`.
List the function in `seerdb.views` if users' methods may call it.
"""
