"""Lists the commands. Without this file, `python -m experiments` would find the one in speed/."""

import experiments

print(experiments.__doc__)
