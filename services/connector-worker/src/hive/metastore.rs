//! The few calls of the Hive metastore that reading needs, over Thrift.

use std::collections::{BTreeMap, HashMap};
use std::io::{BufReader, BufWriter};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::Duration;

use thrift::protocol::{
    TBinaryInputProtocol, TBinaryOutputProtocol, TFieldIdentifier, TInputProtocol, TMessageIdentifier,
    TMessageType, TOutputProtocol, TType,
};
use weir_core::{Code, Error, Result};

use crate::files::unreachable;

const READ_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_DEPTH: usize = 16;

/// A Thrift value, without the kinds that no call here reads.
#[derive(Default)]
enum Node {
    #[default]
    Other,
    Text(String),
    List(Vec<Node>),
    Map(BTreeMap<String, String>),
    Struct(HashMap<i16, Node>),
}

impl Node {
    fn read(input: &mut impl TInputProtocol, kind: TType, depth: usize) -> thrift::Result<Self> {
        let inner = |input: &mut _, kind| Self::read(input, kind, depth + 1);
        Ok(match kind {
            _ if depth > MAX_DEPTH => return Err("the answer nests too deep".into()),
            TType::String => Self::Text(String::from_utf8_lossy(&input.read_bytes()?).into()),
            TType::List => {
                let list = input.read_list_begin()?;
                Self::List((0..list.size).map(|_| inner(input, list.element_type)).collect::<Result<_, _>>()?)
            }
            TType::Map => {
                let map = input.read_map_begin()?;
                let kinds = [map.key_type, map.value_type].map(|kind| kind.unwrap_or(TType::String));
                let entry = |_| Ok((inner(input, kinds[0])?.text(), inner(input, kinds[1])?.text()));
                Self::Map((0..map.size).map(entry).collect::<thrift::Result<_>>()?)
            }
            TType::Struct => {
                let mut fields = HashMap::new();
                while let TFieldIdentifier { id: Some(id), field_type, .. } = input.read_field_begin()?
                    && field_type != TType::Stop
                {
                    fields.insert(id, inner(input, field_type)?);
                }
                Self::Struct(fields)
            }
            other => input.skip(other).map(|()| Self::Other)?,
        })
    }

    fn field(&mut self, id: i16) -> Self {
        if let Self::Struct(fields) = self { fields.remove(&id).unwrap_or_default() } else { Self::Other }
    }

    fn text(self) -> String {
        if let Self::Text(text) = self { text } else { String::new() }
    }

    fn list<T>(self, item: impl Fn(Self) -> T) -> Vec<T> {
        if let Self::List(items) = self { items.into_iter().map(item).collect() } else { Vec::new() }
    }

    fn map(self) -> BTreeMap<String, String> {
        if let Self::Map(entries) = self { entries } else { BTreeMap::new() }
    }

    fn columns(self) -> Vec<(String, String)> {
        self.list(|mut column| (column.field(1).text(), column.field(2).text()))
    }
}

/// Where and how the rows of a table or a partition are kept.
#[derive(Debug, Clone)]
pub(super) struct Storage {
    /// Names and types.
    pub(super) columns: Vec<(String, String)>,
    pub(super) location: String,
    /// The class that reads the rows.
    pub(super) serde: String,
    pub(super) options: BTreeMap<String, String>,
}

impl From<Node> for Storage {
    fn from(mut node: Node) -> Self {
        let mut serde = node.field(7);
        Self {
            columns: node.field(1).columns(),
            location: node.field(2).text(),
            serde: serde.field(2).text(),
            options: serde.field(3).map(),
        }
    }
}

#[derive(Debug)]
pub(super) struct HiveTable {
    pub(super) storage: Storage,
    pub(super) keys: Vec<(String, String)>,
    pub(super) properties: BTreeMap<String, String>,
    pub(super) kind: String,
}

/// Its calls block.
pub(super) struct Metastore(
    TBinaryInputProtocol<BufReader<TcpStream>>,
    TBinaryOutputProtocol<BufWriter<TcpStream>>,
);

fn failure(error: thrift::Error) -> Error {
    unreachable(match error {
        thrift::Error::Transport(error) => error.message,
        thrift::Error::Protocol(error) => format!("the answer is not a metastore's: {}", error.message),
        thrift::Error::Application(error) => error.message,
        other => other.to_string(),
    })
}

impl Metastore {
    pub(super) fn connect(address: &str, timeout: Duration) -> Result<Self> {
        let connect = || {
            let mut attempts =
                address.to_socket_addrs()?.map(|address| TcpStream::connect_timeout(&address, timeout));
            let first = attempts.next().unwrap_or(Err(std::io::ErrorKind::NotFound.into()));
            let socket = first.or_else(|error| attempts.find_map(Result::ok).ok_or(error))?;
            socket.set_read_timeout(Some(READ_TIMEOUT))?;
            let input = TBinaryInputProtocol::new(BufReader::new(socket.try_clone()?), true);
            Ok(Self(input, TBinaryOutputProtocol::new(BufWriter::new(socket), true)))
        };
        connect().map_err(|error: std::io::Error| unreachable(error).within("can't connect"))
    }

    /// `None` for the exception numbered `missing`, which says that there is no such object.
    fn call(&mut self, method: &str, arguments: &[&str], missing: i16) -> Result<Option<Node>> {
        let Self(input, output) = self;
        let mut exchange = || {
            output.write_message_begin(&TMessageIdentifier::new(method, TMessageType::Call, 0))?;
            for (id, text) in (1..).zip(arguments) {
                output.write_field_begin(&TFieldIdentifier::new::<_, String, _>(None, TType::String, id))?;
                output.write_string(text)?;
            }
            output.write_field_stop().and_then(|()| output.flush())?;
            if input.read_message_begin()?.message_type == TMessageType::Exception {
                return Err(thrift::Error::read_application_error_from_in_protocol(input)?.into());
            }
            Node::read(input, TType::Struct, 0)
        };
        let Node::Struct(reply) = exchange().map_err(failure)? else { return Ok(None) };
        match reply.into_iter().next() {
            Some((0, result)) => Ok(Some(result)),
            Some((id, mut exception)) if id != missing => {
                Err(Code::SourceError.error(exception.field(1).text()))
            }
            _ => Ok(None),
        }
    }

    pub(super) fn databases(&mut self) -> Result<Vec<String>> {
        Ok(self.call("get_all_databases", &[], 0)?.unwrap_or_default().list(Node::text))
    }

    pub(super) fn tables(&mut self, database: &str) -> Result<Vec<String>> {
        Ok(self.call("get_all_tables", &[database], 0)?.unwrap_or_default().list(Node::text))
    }

    pub(super) fn table(&mut self, database: &str, name: &str) -> Result<Option<HiveTable>> {
        let table = |mut node: Node| HiveTable {
            storage: node.field(7).into(),
            keys: node.field(8).columns(),
            properties: node.field(9).map(),
            kind: node.field(12).text(),
        };
        Ok(self.call("get_table", &[database, name], 2)?.map(table))
    }

    /// Each with its values of the table's keys.
    pub(super) fn partitions(&mut self, database: &str, name: &str) -> Result<Vec<(Vec<String>, Storage)>> {
        let partition = |mut node: Node| (node.field(1).list(Node::text), node.field(6).into());
        Ok(self.call("get_partitions", &[database, name], 0)?.unwrap_or_default().list(partition))
    }
}
