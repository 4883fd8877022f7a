//! Makes two changes to the linked module, for Envoy's sake.
//!
//! It drops the SDK's exports that Weir has no use for, since Envoy pays thousands of instructions for
//! each callback that a module has.
//!
//! It also keeps V8 from inlining the larger functions. Envoy has V8 optimise every function at the start,
//! with no profile to go by, and V8 copies whatever a function calls into it until it has tripled. That is
//! over half of the time to compile, and no request gains by it. V8 does not follow a call through the
//! function table. V8's memory grows with the largest function, so the core marks some `#[inline(never)]`.

use std::convert::Infallible;

use wasm_encoder::reencode::{Error, Reencode, utils};
use wasm_encoder::{
    CodeSection, ConstExpr, ElementSection, Elements, ExportSection, Module, TableType,
};
use wasmparser::{ElementSectionReader, Export, FunctionBody, Operator, Parser, Payload};

/// The callbacks that `src/filter/contexts.rs` implements, or that the SDK needs for itself.
const CALLBACKS: [&str; 15] = [
    "configure",
    "context_create",
    "delete",
    "done",
    "grpc_close",
    "grpc_receive",
    "memory_allocate",
    "queue_ready",
    "request_body",
    "request_headers",
    "request_trailers",
    "response_body",
    "response_headers",
    "response_trailers",
    "tick",
];
/// A function of up to this many bytes of code costs no more than an indirect call to it would.
const LARGEST_INLINED: usize = 48;
/// The linker writes only one table.
const TABLE: u32 = 0;

pub fn for_envoy(module: &[u8]) -> Result<Vec<u8>, Error> {
    let mut rewritten = Module::new();
    Rewriter::of(module)?.parse_core_module(&mut rewritten, Parser::new(0), module)?;
    Ok(rewritten.finish())
}

struct Rewriter {
    /// The larger functions, in order of index. They are added to the table in that order.
    callees: Vec<Callee>,
    /// The entries that the table had before.
    table_size: u32,
}

struct Callee {
    index: u32,
    signature: u32,
}

impl Rewriter {
    fn of(module: &[u8]) -> Result<Self, Error> {
        let (mut imports, mut signatures, mut sizes) = (0, Vec::new(), Vec::new());
        for payload in Parser::new(0).parse_all(module) {
            match payload? {
                // The imports are all functions, and are numbered before the module's own.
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

impl Reencode for Rewriter {
    type Error = Infallible;

    fn table_type(&mut self, table: wasmparser::TableType) -> Result<TableType, Error> {
        self.table_size = table.initial as u32;
        let size = table.initial + self.callees.len() as u64;
        Ok(TableType { minimum: size, maximum: Some(size), ..utils::table_type(self, table)? })
    }

    fn parse_export(&mut self, exports: &mut ExportSection, export: Export) -> Result<(), Error> {
        match export.name.strip_prefix("proxy_on_") {
            Some(callback) if !CALLBACKS.contains(&callback) => Ok(()),
            _ => utils::parse_export(self, exports, export),
        }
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
