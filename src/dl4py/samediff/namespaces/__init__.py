"""The methods that add ops to a SameDiff, under the names that DL4J's namespaces give them.

A method that only passes its parameters on is declared beside its op's rule, with `@sd_method`, and
`codegen` writes it into `generated`. The classes here add those that have logic of their own.
"""
