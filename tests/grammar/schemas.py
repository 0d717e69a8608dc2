"""Schemas by name. Those under `pydantic` and `zod` have the forms that these libraries emit."""

INTEGER = {"type": "integer"}
NUMBER = {"type": "number"}
BOOLEAN = {"type": "boolean"}
NULL = {"type": "null"}
STRING = {"type": "string"}
SHORT = {"type": "string", "maxLength": 6}


def record(**properties):
    return {
        "type": "object",
        "properties": properties,
        "required": [*properties],
        "additionalProperties": False,
    }


def array(items, **keywords):
    return {"type": "array", "items": items, "maxItems": 3, **keywords}


def pattern(source, **keywords):
    return {"type": "string", "pattern": source, **keywords}


def ref(name):
    return {"$ref": f"#/$defs/{name}"}


FORMATS = ["date", "time", "date-time", "duration", "email", "hostname", "ipv4", "ipv6", "uuid", "uri"]

SCHEMAS = {
    "anything": {},
    "null": NULL,
    "boolean": BOOLEAN,
    "integer": INTEGER,
    "number": NUMBER,
    "string": STRING,
    "type list": {"type": ["string", "integer", "null"], "maxLength": 4},
    "const": {"const": {"a": [1, 'é"\n', None], "b": {}}},
    "enum": {"enum": ["red", "reddish", "", 1, 1.5, True, None, [1], {"a": 1}]},
    "enum with bounds": {"enum": ["a", "abc", 1, 7], "minLength": 2, "minimum": 5},
    "small integers": array(INTEGER | {"minimum": -7, "maximum": 12}),
    "narrow integers": INTEGER | {"exclusiveMinimum": 998, "exclusiveMaximum": 1002},
    "huge integers": INTEGER | {"minimum": 2**63 - 5000, "maximum": 2**63 - 1},
    "negative numbers": array(NUMBER | {"minimum": -2.5, "exclusiveMaximum": -2.25}),
    "probabilities": array(NUMBER | {"exclusiveMinimum": 0, "exclusiveMaximum": 1}),
    "tiny numbers": NUMBER | {"minimum": 1e-25, "maximum": 3e-22},
    "multiples": array(INTEGER | {"multipleOf": 15, "minimum": 1, "maximum": 100_000}),
    "exact length": STRING | {"minLength": 12, "maxLength": 12},
    "phone": pattern(r"^\(\d{3}\) \d{3}-\d{4}$"),
    "unanchored": pattern("[0-9]x", maxLength=8),
    "prefix": pattern("^ID_", maxLength=8),
    "escapes": pattern(r'^["\\\n\t/\x01]{4}$'),
    "scripts": pattern("^[а-я]{2}[一-龥]{2}[😀-😎]$"),
    "negated classes": pattern(r"^\D\W\S[^\w\s].$"),
    "alternation": pattern("^(cat|dog)s?(, (cat|dog))?$|^none$"),
    "pattern and lengths": pattern("^(ab|cde)+$", minLength=7, maxLength=9),
    "lookahead": pattern(r"^(?=.*[A-Z])(?=.*\d)[A-Za-z\d]{4,8}$"),
    **{name: STRING | {"format": name, "maxLength": 40} for name in FORMATS},
    "empty array": array(INTEGER, maxItems=0),
    "counted array": array(BOOLEAN, minItems=4, maxItems=6),
    "matrix": array(array(NUMBER, minItems=2), minItems=1),
    "tuple": {"type": "array", "prefixItems": [SHORT, INTEGER], "items": False, "minItems": 2},
    "tuple and rest": array(NULL, prefixItems=[BOOLEAN], minItems=2),
    "set": array({"enum": ["a", "b", "c", "d"]}, uniqueItems=True, minItems=2),
    "empty object": record(),
    "odd keys": record(**{"": NULL, 'a"b': BOOLEAN, "é\\": INTEGER, "a b": SHORT}),
    "optional": {"type": "object", "properties": dict.fromkeys("abcde", BOOLEAN), "required": ["c"]},
    "counted": {
        "type": "object",
        "properties": dict.fromkeys("abcd", NULL),
        "minProperties": 2,
        "maxProperties": 3,
    },
    "required but unlisted": {
        "type": "object",
        "required": ["a"],
        "additionalProperties": BOOLEAN,
        "maxProperties": 1,
    },
    "map": {"type": "object", "additionalProperties": INTEGER, "propertyNames": SHORT, "minProperties": 1},
    "others": record(a=NULL) | {"additionalProperties": BOOLEAN, "propertyNames": {"pattern": "^[ab]$"}},
    "patterned keys": record() | {"patternProperties": {"^[a-c]$": INTEGER, "^[b-d]$": {"enum": [1, None]}}},
    "nested": record(a=record(b=array(record(c=SHORT, d=NUMBER), minItems=1))),
    "anyOf": {"anyOf": [record(a=INTEGER), record(a=SHORT, b=NULL), array(BOOLEAN)]},
    "anyOf with siblings": record(a=NULL, b=NULL)
    | {"required": [], "anyOf": [{"required": ["a"]}, {"required": ["b"]}]},
    "oneOf ranges": {"type": "integer", "oneOf": [{"maximum": -1}, {"minimum": 1}]},
    "allOf": {
        "allOf": [{"properties": {"a": INTEGER}, "required": ["a"]}, {"properties": {"a": {"minimum": 5}}}]
    },
    "allOf patterns": {"allOf": [pattern("^a"), pattern("z$"), SHORT]},
    "tree": record(value=BOOLEAN, children=array({"$ref": "#"}, maxItems=1)),
    "definitions": {
        "$ref": "#/definitions/list",
        "definitions": {"list": {"anyOf": [NULL, record(next={"$ref": "#/definitions/list"})]}},
    },
    "pydantic": record(
        pet={"oneOf": [ref("Cat"), ref("Dog")], "discriminator": {"propertyName": "kind"}, "title": "Pet"},
        colour=ref("Colour") | {"default": "red", "description": "Its colour"},
        note={"anyOf": [SHORT, NULL], "default": None},
        price={"anyOf": [NUMBER, pattern(r"^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$")]},
    )
    | {
        "title": "Order",
        "$defs": {
            "Cat": record(kind={"const": "cat", "type": "string"}, lives=INTEGER | {"exclusiveMinimum": 0}),
            "Dog": record(kind={"const": "dog", "type": "string"}, barks=BOOLEAN),
            "Colour": {"enum": ["red", "green"], "title": "Colour", "type": "string"},
        },
    },
    "zod": record(
        id=INTEGER | {"minimum": -(2**53) + 1, "maximum": 2**53 - 1},
        email=pattern(
            r"^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-]@([A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$",
            format="email",
            maxLength=20,
        ),
        maybe={"anyOf": [{"not": {}}, BOOLEAN]},
        again={"$ref": "#/properties/maybe"},
    )
    | {"$schema": "https://json-schema.org/draft/2020-12/schema"},
}
