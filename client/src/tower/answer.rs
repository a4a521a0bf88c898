//! Between axum's responses and those that the rules read and write.

use axum::body::{Body, to_bytes};
use axum::http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode};
use watchlock_core::MAX_RESULT_BYTES;
use watchlock_core::idempotency::{Response as Answer, latin_1};

pub fn response_of(answer: Answer) -> Response<Body> {
    let mut response = Response::new(Body::from(answer.body));
    *response.status_mut() = StatusCode::from_u16(answer.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    for (name, value) in answer.headers {
        let value: Vec<_> = value.chars().map(|character| character as u8).collect();
        if let (Ok(name), Ok(value)) = (HeaderName::try_from(name), HeaderValue::try_from(value)) {
            response.headers_mut().append(name, value);
        }
    }
    response
}

pub async fn answer_of(response: Response<Body>) -> Result<Answer, axum::Error> {
    let (head, body) = response.into_parts();
    let body = to_bytes(body, MAX_RESULT_BYTES).await?.into();
    Ok(Answer { status: head.status.as_u16(), headers: headers_of(&head.headers), body })
}

pub fn headers_of(headers: &HeaderMap) -> Vec<(String, String)> {
    headers.iter().map(|(name, value)| (name.to_string(), latin_1(value.as_bytes()))).collect()
}
