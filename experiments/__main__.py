"""Lists the commands."""

import experiments

print(experiments.__doc__)
