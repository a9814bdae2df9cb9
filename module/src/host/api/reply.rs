use hotsplit_core::wire::Reply;

use super::{Context, c_string};

impl Context {
    #[inline]
    pub fn reply_bulk(&self, bytes: &[u8]) {
        // SAFETY: the context is live, and the bytes are copied.
        unsafe { api!(RedisModule_ReplyWithStringBuffer(self.0, bytes.as_ptr().cast(), bytes.len())) };
    }

    pub fn reply(&self, reply: &Reply) {
        let ctx = self.0;
        let mut children: &[Reply] = &[];
        // SAFETY: the context is live, every buffer is copied, and each aggregate is followed by as
        // many replies as it announces. The server replaces line breaks in errors by itself.
        unsafe {
            match reply {
                Reply::Bulk(bytes) => return self.reply_bulk(bytes),
                Reply::Null => api!(RedisModule_ReplyWithNull(ctx)),
                Reply::NullArray => api!(RedisModule_ReplyWithNullArray(ctx)),
                Reply::Integer(number) => api!(RedisModule_ReplyWithLongLong(ctx, *number)),
                Reply::Double(number) => api!(RedisModule_ReplyWithDouble(ctx, *number)),
                Reply::Bool(truth) => api!(RedisModule_ReplyWithBool(ctx, (*truth).into())),
                Reply::Error(line) => {
                    api!(RedisModule_ReplyWithError(ctx, c_string(line.as_bytes()).as_ptr()))
                }
                Reply::Simple(line) | Reply::BigNumber(line)
                    if line.iter().any(|byte| b"\r\n\0".contains(byte)) =>
                {
                    return self.reply_bulk(line);
                }
                Reply::Simple(line) => {
                    let mut line = smallvec::SmallVec::<[u8; 16]>::from_slice(line);
                    line.push(0);
                    api!(RedisModule_ReplyWithSimpleString(ctx, line.as_ptr().cast()))
                }
                Reply::BigNumber(digits) => {
                    api!(RedisModule_ReplyWithBigNumber(ctx, digits.as_ptr().cast(), digits.len()))
                }
                Reply::Verbatim(format, text) => {
                    api!(RedisModule_ReplyWithVerbatimStringType(
                        ctx,
                        text.as_ptr().cast(),
                        text.len(),
                        c_string(format).as_ptr()
                    ))
                }
                Reply::Array(items) => {
                    children = items;
                    api!(RedisModule_ReplyWithArray(ctx, items.len() as _))
                }
                Reply::Set(items) => {
                    children = items;
                    api!(RedisModule_ReplyWithSet(ctx, items.len() as _))
                }
                Reply::Map(items) => {
                    children = &items[..items.len() / 2 * 2];
                    api!(RedisModule_ReplyWithMap(ctx, (items.len() / 2) as _))
                }
            };
        }
        children.iter().for_each(|child| self.reply(child));
    }
}
