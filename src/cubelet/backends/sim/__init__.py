"""The `sim` device: an interpreter that defines what the IR means, and checks a kernel as it runs.

It takes the IR as the front end leaves it. All that it shares with the compilers is the layout of a
`forall` over cubes and the definition of `cube_matmul`. Start at `interpreter.py`.
"""
