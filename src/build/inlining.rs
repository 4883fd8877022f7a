//! Keeps V8 from inlining the module's larger functions.
//!
//! Envoy has V8 optimise every function at the start, with no profile to go by. V8 then copies whatever a
//! function calls into it, panics and all, until it has tripled. That is over half of the time to
//! compile, and no request gains by it. V8 does not follow a call through the function table.

use std::convert::Infallible;

use wasm_encoder::reencode::{Error, Reencode, utils};
use wasm_encoder::{CodeSection, ConstExpr, ElementSection, Elements, Module, TableType};
use wasmparser::{ElementSectionReader, FunctionBody, Operator, Parser, Payload};

/// In bytes of code. Up to this, the call would cost a request as much as the function does.
const LARGEST_INLINED: usize = 100;
/// The linker writes no other.
const TABLE: u32 = 0;

/// The same module, calling each larger function through the table.
pub fn limit(module: &[u8]) -> Result<Vec<u8>, Error> {
    let mut limited = Module::new();
    IndirectCalls::of(module)?.parse_core_module(&mut limited, Parser::new(0), module)?;
    Ok(limited.finish())
}

struct IndirectCalls {
    /// In order of index, as they are added to the table.
    callees: Vec<Callee>,
    /// The entries that the table had before.
    table_size: u32,
}

struct Callee {
    index: u32,
    signature: u32,
}

impl IndirectCalls {
    fn of(module: &[u8]) -> Result<Self, Error> {
        let (mut imports, mut signatures, mut sizes) = (0, Vec::new(), Vec::new());
        for payload in Parser::new(0).parse_all(module) {
            match payload? {
                // They are all functions, and are numbered before the module's own.
                Payload::ImportSection(section) => imports = section.count(),
                Payload::FunctionSection(section) => {
                    signatures = section.into_iter().collect::<Result<_, _>>()?
                }
                Payload::CodeSectionEntry(body) => sizes.push(body.as_bytes().len()),
                _ => {}
            }
        }
        let functions = (imports..).zip(signatures).zip(sizes);
        let large = functions.filter(|(_, size)| *size > LARGEST_INLINED);
        let callees = large.map(|((index, signature), _)| Callee { index, signature }).collect();
        Ok(Self { callees, table_size: 0 })
    }
}

impl Reencode for IndirectCalls {
    type Error = Infallible;

    fn table_type(&mut self, table: wasmparser::TableType) -> Result<TableType, Error> {
        self.table_size = table.initial as u32;
        let size = table.initial + self.callees.len() as u64;
        Ok(TableType { minimum: size, maximum: Some(size), ..utils::table_type(self, table)? })
    }

    fn parse_element_section(
        &mut self,
        elements: &mut ElementSection,
        section: ElementSectionReader,
    ) -> Result<(), Error> {
        utils::parse_element_section(self, elements, section)?;
        let added = Elements::Functions(self.callees.iter().map(|it| it.index).collect());
        elements.active(None, &ConstExpr::i32_const(self.table_size as i32), added);
        Ok(())
    }

    fn parse_function_body(
        &mut self,
        code: &mut CodeSection,
        body: FunctionBody,
    ) -> Result<(), Error> {
        let mut function = self.new_function_with_parsed_locals(&body)?;
        for operator in body.get_operators_reader()? {
            match operator? {
                Operator::Call { function_index }
                    if let Ok(place) =
                        self.callees.binary_search_by_key(&function_index, |it| it.index) =>
                {
                    let (entry, callee) = (self.table_size + place as u32, &self.callees[place]);
                    function
                        .instructions()
                        .i32_const(entry as i32)
                        .call_indirect(TABLE, callee.signature);
                }
                other => _ = function.instruction(&self.instruction(other)?),
            }
        }
        code.function(&function);
        Ok(())
    }
}
