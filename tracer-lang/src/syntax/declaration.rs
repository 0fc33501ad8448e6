//! Declarations and type names.

use super::ast::{
    Class, Declaration, Declarator, Derived, Ident, Inline, Item, Member, Signature, Specifier,
    SpecifierKind, Translator, TypeName,
};
use super::lexer::TokenKind;
use super::parser::Parser;
use crate::diagnostic::{Result, bail, error};
use crate::env::Namespace;
use crate::hir::{Scope, Span};
use crate::limits;

const QUALIFIERS: [&str; 4] = ["const", "volatile", "restrict", "userland"];
const CLASSES: [&str; 7] = [
    "self", "this", "typedef", "extern", "static", "auto", "register",
];
const TYPE_KEYWORDS: [&str; 12] = [
    "void", "char", "short", "int", "long", "float", "double", "signed", "unsigned", "struct",
    "union", "enum",
];

/// The words that adjust one of C's basic types.
#[derive(Default)]
struct Modifiers {
    signed: Option<bool>,
    short: bool,
    longs: usize,
}

impl Modifiers {
    fn is_sized(&self) -> bool {
        self.short || self.longs > 0
    }

    fn any(&self) -> bool {
        self.is_sized() || self.signed.is_some()
    }

    fn apply(&self, base: SpecifierKind, span: Span) -> Result<SpecifierKind> {
        if !self.any() {
            return Ok(base);
        }
        if self.short && self.longs > 0 || self.longs > 2 {
            bail!(D_DECL_COMBO, span, "these words do not make a type");
        }
        let name = if let SpecifierKind::Named(name) = &base {
            name
        } else {
            ""
        };
        let name = match name {
            "char" if self.is_sized() => {
                bail!(D_DECL_CHARATTR, span, "`char` cannot be `short` or `long`")
            }
            "char" if self.signed == Some(true) => "signed char",
            "char" => "char",
            "void" => bail!(D_DECL_VOIDATTR, span, "`void` has no size or sign"),
            "int" if self.short => "short",
            "int" => ["int", "long", "long long"][self.longs],
            _ if self.signed.is_some() => bail!(
                D_DECL_SIGNINT,
                span,
                "only an integer type can be `signed` or `unsigned`"
            ),
            "double" if self.longs == 1 => "long double",
            _ => bail!(
                D_DECL_LONGINT,
                span,
                "only an integer type can be `short` or `long`"
            ),
        };
        let sign = if self.signed == Some(false) {
            "unsigned "
        } else {
            ""
        };
        Ok(SpecifierKind::Named(format!("{sign}{name}").into()))
    }
}

/// Drops the module from `` module`name ``: the kernel's types share one namespace.
fn unscoped(word: Ident) -> Ident {
    match word.name.rsplit_once('`') {
        Some((_, name)) => Ident {
            name: name.into(),
            ..word
        },
        None => word,
    }
}

impl Parser<'_, '_> {
    fn at_type_keyword(&self) -> bool {
        TYPE_KEYWORDS.contains(&self.spelling()) || QUALIFIERS.contains(&self.spelling())
    }

    pub(super) fn at_declaration_keyword(&self) -> bool {
        self.at_type_keyword()
            || CLASSES.contains(&self.spelling())
            || self.at("inline")
            || self.at("translator")
    }

    pub(super) fn is_type_name(&self, word: &str) -> bool {
        let context = &self.lexer.context;
        let name = word.rsplit('`').next().unwrap_or(word);
        // Constants are the usual case, and are not worth opening the kernel's types for.
        let may_be_kernel = name.contains(|c: char| c.is_ascii_lowercase());
        context.type_names.contains(name)
            || may_be_kernel
                && context
                    .env
                    .find_kernel_type(Namespace::Typedef, name)
                    .is_some()
    }

    /// Whether a type name starts here. Where the next tokens leave no doubt, even an unknown
    /// word counts, so that it is reported as an unknown type.
    pub(super) fn at_type(&mut self) -> bool {
        let TokenKind::Word(word) = self.token.kind.clone() else {
            return false;
        };
        if self.at_type_keyword() {
            return true;
        }
        if matches!(&*word, "sizeof" | "stringof" | "self" | "this") {
            return false;
        }
        self.looking_ahead(|parser| {
            parser.advance();
            if parser.eat("*") {
                while parser.eat("*") {}
                return matches!(parser.spelling(), ")" | "]" | ",") || parser.is_type_name(&word);
            }
            if parser.eat(")") {
                use TokenKind::{Int, Punct, Text, Word};
                let is_cast = matches!(
                    parser.token.kind,
                    Word(_) | Int(..) | Text(_) | Punct("(" | "!" | "~")
                );
                return is_cast || parser.is_type_name(&word);
            }
            matches!(
                parser.token.kind,
                TokenKind::Word(_) | TokenKind::Punct("]" | "," | "[")
            ) && parser.is_type_name(&word)
                || matches!(parser.token.kind, TokenKind::Word(_)) && word.ends_with("_t")
        })
    }

    pub(super) fn parenthesized_type(&mut self) -> Result<Option<Box<TypeName>>> {
        let is_type = self.at("(")
            && self.looking_ahead(|parser| {
                parser.advance();
                parser.at_type()
            });
        if !is_type {
            return Ok(None);
        }
        self.advance();
        let ty = self.type_name()?;
        self.expect(")")?;
        Ok(Some(ty.into()))
    }

    pub(super) fn declaration(&mut self) -> Result<Item> {
        if self.eat("inline") {
            return self.inline().map(Item::Inline);
        }
        if self.eat("translator") {
            return self.translator().map(Item::Translator);
        }
        let (class, specifier) = self.specifier()?;
        let class = class.unwrap_or(Class::Variable(Scope::Global));
        let declarators = if self.at(";") {
            Vec::new()
        } else {
            self.separated(Self::declarator)?
        };
        for declarator in &declarators {
            match &declarator.name {
                None => return Err(self.expected("a name to declare")),
                Some(name) if class == Class::Typedef => {
                    self.lexer.context.type_names.insert(name.name.clone());
                }
                Some(_) => {}
            }
        }
        if self.at("=") {
            return Err(self
                .expected("`;`")
                .with_hint("give a variable its first value in a `BEGIN` clause"));
        }
        self.expect(";")?;
        Ok(Item::Declaration(Declaration {
            class,
            specifier,
            declarators,
        }))
    }

    fn inline(&mut self) -> Result<Inline> {
        let mut ty = self.parameter()?;
        let Some(name) = ty.declarator.name.take() else {
            return Err(self.expected("the inline's name"));
        };
        let parameters = match ty
            .declarator
            .derived
            .pop_if(|last| matches!(last, Derived::Keys(_)))
        {
            Some(Derived::Keys(parameters)) => parameters,
            _ => Vec::new(),
        };
        self.expect("=")?;
        let value = self.assignment()?;
        self.expect(";")?;
        Ok(Inline {
            name,
            ty,
            parameters,
            value,
        })
    }

    fn translator(&mut self) -> Result<Translator> {
        let output = self.type_name()?;
        self.expect("<")?;
        let input = self.parameter()?;
        if input.declarator.name.is_none() {
            return Err(self.expected("a name for the translator's input"));
        }
        self.expect(">")?;
        self.expect("{")?;
        let mut members = Vec::new();
        while !self.eat("}") {
            let member = self.word("a member's name")?;
            self.expect("=")?;
            members.push((member, self.assignment()?));
            self.expect(";")?;
        }
        self.expect(";")?;
        Ok(Translator {
            output,
            input,
            members,
        })
    }

    /// Parses the whole text as a built-in's declaration.
    pub fn signature(mut self) -> Result<Signature> {
        let (_, specifier) = self.specifier()?;
        let derived = self.pointers()?;
        let name = self.word("a name")?;
        let declarator = Declarator {
            span: name.span,
            name: Some(name),
            derived,
        };
        let mut signature = Signature {
            result: TypeName {
                specifier,
                declarator,
            },
            parameters: None,
            required: 0,
        };
        if self.eat("(") {
            let parameters = signature.parameters.insert(Vec::new());
            while !self.eat(")") {
                if self.at("void") && self.peek() == TokenKind::Punct(")") {
                    self.advance();
                    continue;
                }
                let optional = self.eat("[");
                parameters.push(self.parameter()?);
                if optional {
                    self.expect("]")?;
                } else {
                    signature.required = parameters.len();
                }
                self.eat(",");
            }
        }
        Ok(signature)
    }

    pub fn type_name(&mut self) -> Result<TypeName> {
        let ty = self.parameter()?;
        if let Some(name) = &ty.declarator.name {
            bail!(
                D_SYNTAX,
                name.span,
                "expected the end of a type, found `{}`",
                name.name
            );
        }
        Ok(ty)
    }

    /// A type, perhaps with a name.
    fn parameter(&mut self) -> Result<TypeName> {
        self.nested(|parser| {
            let (class, specifier) = parser.specifier()?;
            if class.is_some() {
                bail!(
                    D_DECL_PARMCLASS,
                    specifier.span,
                    "a storage class cannot be used here"
                );
            }
            Ok(TypeName {
                specifier,
                declarator: parser.declarator()?,
            })
        })
    }

    fn specifier(&mut self) -> Result<(Option<Class>, Specifier)> {
        let start = self.token.span;
        let (mut class, mut base, mut constant) = (None, None, false);
        let mut modifiers = Modifiers::default();
        while let TokenKind::Word(word) = self.token.kind.clone() {
            let here = self.token.span;
            match &*word {
                "short" => modifiers.short = true,
                "long" => modifiers.longs += 1,
                "signed" | "unsigned" if modifiers.signed.is_some() => {
                    bail!(D_DECL_COMBO, here, "a type has only one sign")
                }
                "signed" | "unsigned" => modifiers.signed = Some(&*word == "signed"),
                word if QUALIFIERS.contains(&word) => constant |= word == "const",
                word if CLASSES.contains(&word) && class.is_some() => bail!(
                    D_DECL_CLASS,
                    here,
                    "a declaration has only one storage class"
                ),
                "self" => class = Some(Class::Variable(Scope::Thread)),
                "this" => class = Some(Class::Variable(Scope::Clause)),
                "typedef" => class = Some(Class::Typedef),
                "extern" => class = Some(Class::Extern),
                "static" => class = Some(Class::Variable(Scope::Global)),
                "auto" | "register" => bail!(D_DECL_BADCLASS, here, "D has no `{word}` storage"),
                _ if self.at_type_keyword() => {
                    if base.is_some() {
                        return Err(
                            error!(D_DECL_COMBO, here, "a declaration has only one type")
                                .with_hint("is a `;` missing before this?"),
                        );
                    }
                    base = Some(self.base_type()?);
                    continue;
                }
                _ if base.is_some() || modifiers.any() => break,
                // `self x;` declares an int.
                _ if class.is_some()
                    && matches!(self.peek(), TokenKind::Punct(";" | "," | "[")) =>
                {
                    break;
                }
                _ => {
                    base = Some(self.base_type()?);
                    continue;
                }
            }
            self.advance();
        }
        if self.token.span == start {
            return Err(self.expected("a type"));
        }
        let span = self.span_from(start);
        let kind = modifiers.apply(
            base.unwrap_or_else(|| SpecifierKind::Named("int".into())),
            span,
        )?;
        Ok((
            class,
            Specifier {
                kind,
                constant,
                span,
            },
        ))
    }

    fn base_type(&mut self) -> Result<SpecifierKind> {
        let word = self.word("a type")?;
        let namespace = match &*word.name {
            "struct" => Namespace::Struct,
            "union" => Namespace::Union,
            "enum" => Namespace::Enum,
            _ => return Ok(SpecifierKind::Named(unscoped(word).name)),
        };
        let tag = if self.at("{") {
            None
        } else {
            Some(unscoped(self.word("a name or `{`")?))
        };
        match (self.eat("{"), tag) {
            (false, Some(tag)) => Ok(SpecifierKind::Tagged(namespace, tag)),
            (_, tag) if namespace == Namespace::Enum => self.enumerators(tag),
            (_, tag) => {
                let mut members = Vec::new();
                while !self.eat("}") {
                    members.push(self.nested(Self::member)?);
                }
                Ok(SpecifierKind::Record {
                    namespace,
                    tag,
                    members,
                })
            }
        }
    }

    fn enumerators(&mut self, tag: Option<Ident>) -> Result<SpecifierKind> {
        let mut values = Vec::new();
        loop {
            let name = self.word("an enumerator")?;
            let value = if self.eat("=") {
                Some(self.nested(Self::conditional)?)
            } else {
                None
            };
            values.push((name, value));
            if !self.eat(",") || self.at("}") {
                self.expect("}")?;
                return Ok(SpecifierKind::Enum { tag, values });
            }
        }
    }

    fn member(&mut self) -> Result<Member> {
        let (class, specifier) = self.specifier()?;
        if class.is_some() {
            bail!(
                D_SYNTAX,
                specifier.span,
                "a member cannot have a storage class"
            );
        }
        let mut declarators = Vec::new();
        if !self.at(";") {
            declarators = self.separated(|parser| {
                let declarator = parser.declarator()?;
                let width = if parser.eat(":") {
                    Some(parser.conditional()?)
                } else {
                    None
                };
                if declarator.name.is_none() && width.is_none() {
                    return Err(parser.expected("a member's name"));
                }
                Ok((declarator, width))
            })?;
        }
        self.expect(";")?;
        Ok(Member {
            specifier,
            declarators,
        })
    }

    fn pointers(&mut self) -> Result<Vec<Derived>> {
        let mut derived = Vec::new();
        while self.eat("*") {
            self.derive(&mut derived, Derived::Pointer)?;
            while QUALIFIERS.contains(&self.spelling()) {
                self.advance();
            }
        }
        Ok(derived)
    }

    fn derive(&self, derived: &mut Vec<Derived>, next: Derived) -> Result<()> {
        if derived.len() >= limits::NESTING as usize {
            return Err(self.too_nested());
        }
        derived.push(next);
        Ok(())
    }

    fn declarator(&mut self) -> Result<Declarator> {
        let start = self.token.span;
        let mut derived = self.pointers()?;
        let (mut name, mut inner) = (None, Vec::new());
        if self.at("(") && self.peek() == TokenKind::Punct("*") {
            self.advance();
            Declarator {
                name,
                derived: inner,
                ..
            } = self.nested(Self::declarator)?;
            self.expect(")")?;
        } else if matches!(self.token.kind, TokenKind::Word(_)) {
            let word = self.word("a name")?;
            if word.name.contains('`') {
                bail!(
                    D_DECL_SCOPE,
                    word.span,
                    "a declared name cannot have a backtick"
                );
            }
            name = Some(word);
        }
        let mut suffixes = Vec::new();
        while let Some(suffix) = self.suffix()? {
            self.derive(&mut suffixes, suffix)?;
        }
        for next in suffixes.into_iter().rev().chain(inner) {
            self.derive(&mut derived, next)?;
        }
        Ok(Declarator {
            name,
            derived,
            span: self.span_from(start),
        })
    }

    fn suffix(&mut self) -> Result<Option<Derived>> {
        if self.eat("[") {
            let suffix = if self.at("]") {
                Derived::Array(None)
            } else if self.at_type() {
                Derived::Keys(self.separated(Self::parameter)?)
            } else {
                Derived::Array(Some(self.assignment()?))
            };
            if self.at("...") {
                bail!(
                    D_DECL_PROTO_VARARGS,
                    self.token.span,
                    "an array has a fixed number of keys"
                );
            }
            self.expect("]")?;
            return Ok(Some(suffix));
        }
        if !self.eat("(") {
            return Ok(None);
        }
        let mut parameters = Vec::new();
        while !self.at(")") && !self.eat("...") {
            parameters.push(self.parameter()?);
            if !self.eat(",") {
                break;
            }
        }
        self.expect(")")?;
        Ok(Some(Derived::Function(parameters)))
    }
}
