//! x86 through iced-x86, whose formatters are set to write as objdump does.

use iced_x86::{
    Code, Decoder, DecoderOptions, Formatter, FormatterOutput, FormatterTextKind, GasFormatter, IntelFormatter,
    MemorySizeOptions, Mnemonic, OpKind, Register,
};

use crate::instruction::{Flow, Instruction, Syntax};

/// objdump pads what precedes the operands to this width, and then adds a space.
const MNEMONIC_WIDTH: usize = 6;

pub(crate) fn decode(bytes: &[u8], address: u64, bits: u32) -> (Instruction, iced_x86::Instruction) {
    let decoded = Decoder::with_ip(bits, bytes, address, DecoderOptions::NONE).decode();
    if decoded.is_invalid() {
        return (Instruction::new(extended_length(bytes, bits).unwrap_or(1), Flow::Unknown), decoded);
    }
    let flow = flow(&decoded);
    let is_near = matches!(decoded.op0_kind(), OpKind::NearBranch16 | OpKind::NearBranch32 | OpKind::NearBranch64);
    let instruction = Instruction {
        length: decoded.len() as u8,
        flow,
        target: (is_near && flow != Flow::Next).then(|| decoded.near_branch_target()),
        reference: decoded.is_ip_rel_memory_operand().then(|| decoded.ip_rel_memory_address()),
    };
    (instruction, decoded)
}

/// The length of an instruction with an EVEX prefix that iced-x86 does not know, as those of AVX10.2 and most of APX.
/// In the opcode maps that this accepts, the map alone says whether an immediate follows.
fn extended_length(bytes: &[u8], bits: u32) -> Option<u8> {
    let [0x62, payload, _, _, _opcode, modrm, ref rest @ ..] = *bytes else { return None };
    let immediate = match payload & 7 {
        2 | 5 | 6 if bits == 64 => 0,
        3 if bits == 64 => 1,
        _ => return None,
    };
    let has_index_byte = modrm >> 6 != 3 && modrm & 7 == 4;
    let base = if has_index_byte { *rest.first()? } else { modrm } & 7;
    let displacement = match modrm >> 6 {
        0 if base == 5 => 4,
        1 => 1,
        2 => 4,
        _ => 0,
    };
    Some(6 + u8::from(has_index_byte) + displacement + immediate).filter(|&length| usize::from(length) <= bytes.len())
}

fn flow(decoded: &iced_x86::Instruction) -> Flow {
    use Mnemonic::*;
    match decoded.mnemonic() {
        Jmp => Flow::Jump,
        Call => Flow::Call,
        Ret | Retf => Flow::Return,
        Ja | Jae | Jb | Jbe | Je | Jg | Jge | Jl | Jle | Jne | Jno | Jnp | Jns | Jo | Jp | Js => Flow::ConditionalJump,
        Jcxz | Jecxz | Jrcxz | Loop | Loope | Loopne => Flow::ConditionalJump,
        Syscall | Sysenter => Flow::SystemCall,
        Sysret | Sysretq | Sysexit | Sysexitq => Flow::SystemReturn,
        Int | Int1 | Int3 | Into => Flow::Interrupt,
        Iret | Iretd | Iretq | Uiret | Erets | Eretu => Flow::InterruptReturn,
        Vmlaunch | Vmresume => Flow::VmEntry,
        _ => Flow::Next,
    }
}

pub(crate) struct Writer {
    formatter: Box<dyn Formatter>,
    syntax: Syntax,
}

impl Writer {
    pub fn new(syntax: Syntax) -> Self {
        let mut formatter: Box<dyn Formatter> = match syntax {
            Syntax::Att => Box::new(GasFormatter::new()),
            Syntax::Intel => Box::new(IntelFormatter::new()),
        };
        let options = formatter.options_mut();
        options.set_hex_prefix("0x");
        options.set_hex_suffix("");
        options.set_uppercase_hex(false);
        options.set_small_hex_numbers_in_decimal(false);
        options.set_add_leading_zero_to_hex_numbers(false);
        options.set_branch_leading_zeros(false);
        options.set_show_branch_size(false);
        options.set_show_zero_displacements(true);
        options.set_rip_relative_addresses(true);
        options.set_show_useless_prefixes(true);
        if syntax == Syntax::Intel {
            options.set_memory_size_options(MemorySizeOptions::Always);
            options.set_uppercase_keywords(true);
        }
        Self { formatter, syntax }
    }

    pub fn write(&mut self, instruction: &Instruction, decoded: &iced_x86::Instruction, out: &mut String) {
        self.formatter.options_mut().set_always_show_scale(decoded.memory_index() != Register::None);
        let start = out.len();
        self.formatter.format_mnemonic(decoded, &mut Words { out, code: decoded.code() });
        let count = self.formatter.operand_count(decoded);
        if count == 0 {
            return;
        }
        let width = out.len() - start;
        out.extend(std::iter::repeat_n(' ', MNEMONIC_WIDTH.saturating_sub(width) + 1));
        let operands = out.len();
        // The formatters name a register only once where imul both reads and writes it.
        let repeats = decoded.mnemonic() == Mnemonic::Imul && count < decoded.op_count();
        if repeats && self.syntax == Syntax::Intel {
            out.extend([self.formatter.format_register(decoded.op0_register()), ","]);
        }
        self.formatter.format_all_operands(decoded, out);
        if repeats && self.syntax == Syntax::Att {
            out.extend([",", self.formatter.format_register(decoded.op0_register())]);
        }
        if instruction.target.is_some() || decoded.code() == Code::Xbegin_rel32 {
            out.replace_range(operands..operands + "0x".len(), "");
        }
    }
}

/// Collects the prefixes and the mnemonic, in objdump's spelling.
struct Words<'a> {
    out: &'a mut String,
    code: Code,
}

impl FormatterOutput for Words<'_> {
    fn write(&mut self, text: &str, _: FormatterTextKind) {
        self.out.push_str(match text {
            "repe" => "repz",
            "repne" => "repnz",
            "rep" if self.code == Code::Retnq => "repz",
            "mov" if self.code == Code::Mov_r64_imm64 => "movabs",
            "callq" | "jmpq" | "pushq" | "popq" => &text[..text.len() - 1],
            "calll" | "jmpl" | "pushl" | "popl" => &text[..text.len() - 1],
            _ => text,
        });
    }
}
