"""Makes random JSON Schemas, each of which some value meets."""

import random

KEYS = ["id", "name", "title", "type", "größe", 'a "b"', "x/y", "description", ""]
CONSTANTS = ["red", "re", "", "line\nbreak", 'say "hi"', "日本", 0, -3, 2.5, 1e-7, True, None, [1, "a"], {"k": {}}]
PATTERNS = [
    r"^[A-Z]{2}-\d{3,5}$",
    r"^(cat|dog)s?$",
    r"^[a-f]+$",
    r"^\w+@\w+\.(com|org)$",
    r"^[^a-z]{2,6}$",
    r'^"\\[\t\n]*$',
    r"^.é?$",
    r"^ab",
    r"\d",
    r"[xyz]$",
]


class Schemas:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.definitions = {}

    def document(self):
        self.definitions = {}
        root = self.object(3) if self.random.random() < 0.7 else self.any(3)
        return root | {"$defs": self.definitions}

    def any(self, depth):
        plain = [self.string, self.pattern, self.number, self.number, self.constants, self.simple]
        nested = [self.object, self.object, self.array, self.array, self.union, self.reference, self.recursive]
        return self.random.choice(plain + nested if depth > 0 else plain)(depth - 1)

    def some(self, **keywords):
        return {name: value for name, value in keywords.items() if self.random.random() < 0.6}

    def simple(self, _):
        return {"type": self.random.choice(["boolean", "null", ["boolean", "null"], ["integer", "string"]])}

    def constants(self, _):
        values = self.random.sample(CONSTANTS, self.random.randint(1, 4))
        return {"const": values[0]} if len(values) == 1 else {"enum": values}

    def string(self, _):
        if self.random.random() < 0.2:
            return {"type": "string", "format": self.random.choice(["date", "uuid", "ipv4", "email"])}
        least = self.random.choice([0, 1, 2, 5])
        return {"type": "string"} | self.some(minLength=least, maxLength=least + self.random.choice([0, 1, 6, 40]))

    def pattern(self, _):
        return {"type": "string", "pattern": self.random.choice(PATTERNS)} | self.some(minLength=2, maxLength=12)

    def number(self, _):
        if self.random.random() < 0.5:
            low = self.random.randint(-1200, 1200)
            kind, high, step = "integer", low + self.random.choice([8, 95, 10**6]), self.random.choice([2, 3, 5])
        else:
            low = round(self.random.uniform(-20, 20), self.random.randint(0, 4))
            kind, high, step = "number", round(low + self.random.choice([0.6, 3, 1000]), 4), 0.25
        lower = self.random.choice(["minimum", "exclusiveMinimum"])
        upper = self.random.choice(["maximum", "exclusiveMaximum"])
        multiple = {"multipleOf": step} if self.random.random() < 0.2 else {}
        return {"type": kind} | self.some(**{lower: low, upper: high}) | multiple

    def array(self, depth):
        least = self.random.randint(0, 2)
        leading = {"prefixItems": [self.any(0), self.any(0)]} if self.random.random() < 0.25 else {}
        return {"type": "array", "items": self.any(depth)} | leading | self.some(minItems=least, maxItems=least + 2)

    def object(self, depth):
        if self.random.random() < 0.15:
            names = self.some(propertyNames={"pattern": "^[a-k]{1,3}$"}, minProperties=1, maxProperties=2)
            return {"type": "object", "additionalProperties": self.any(0)} | names
        keys = self.random.sample(KEYS, self.random.randint(1, 4))
        required = [key for key in keys if self.random.random() < 0.6]
        properties = {key: self.any(depth) for key in keys}
        others = self.some(additionalProperties=self.random.choice([False, False, True, {"type": "null"}]))
        return {"type": "object", "properties": properties, "required": required} | others

    def union(self, depth):
        if self.random.random() < 0.7:
            return {"anyOf": [self.any(depth) for _ in range(self.random.randint(1, 3))]}
        options = [{"kind": {"const": kind}, "value": self.any(depth)} for kind in "ab"]
        return {"oneOf": [{"type": "object", "properties": each, "required": ["kind"]} for each in options]}

    def define(self, make):
        name = f"part{len(self.definitions)}"
        self.definitions[name] = {}
        reference = {"$ref": f"#/$defs/{name}"}
        self.definitions[name] = make(reference)
        return reference

    def reference(self, depth):
        reference = self.define(lambda _: self.any(depth))
        return self.random.choice([reference, {"allOf": [reference], "description": "Wrapped."}])

    def recursive(self, _):
        def node(itself):
            properties = {"value": self.any(0), "next": {"anyOf": [itself, {"type": "null"}]}}
            return {"type": "object", "properties": properties, "required": ["value", "next"]}

        return self.define(node)
